# @package _global_
# The paper's sweeps of C, K, swarm size and iterations
defaults: [pso_elm_lrf_paper, _self_]
repeats: 1
compare:
  C_0.0001: ["heads=[elm_lrf]", head.elm_lrf.C=0.0001]
  C_0.001: ["heads=[elm_lrf]", head.elm_lrf.C=0.001]
  C_0.1: ["heads=[elm_lrf]", head.elm_lrf.C=0.1]
  C_1: ["heads=[elm_lrf]", head.elm_lrf.C=1]
  C_10: ["heads=[elm_lrf]", head.elm_lrf.C=10]
  C_100: ["heads=[elm_lrf]", head.elm_lrf.C=100]
  C_1000: ["heads=[elm_lrf]", head.elm_lrf.C=1000]
  K_12: ["heads=[elm_lrf]", head.elm_lrf.maps=12]
  K_24: ["heads=[elm_lrf]", head.elm_lrf.maps=24]
  K_36: ["heads=[elm_lrf]", head.elm_lrf.maps=36]
  K_60: ["heads=[elm_lrf]", head.elm_lrf.maps=60]
  swarm_5: ["heads=[pso_elm_lrf]", head.pso_elm_lrf.iterations=10, head.pso_elm_lrf.population=5]
  swarm_10: ["heads=[pso_elm_lrf]", head.pso_elm_lrf.iterations=10, head.pso_elm_lrf.population=10]
  swarm_20: ["heads=[pso_elm_lrf]", head.pso_elm_lrf.iterations=10, head.pso_elm_lrf.population=20]
  swarm_30: ["heads=[pso_elm_lrf]", head.pso_elm_lrf.iterations=10, head.pso_elm_lrf.population=30]
  swarm_40: ["heads=[pso_elm_lrf]", head.pso_elm_lrf.iterations=10, head.pso_elm_lrf.population=40]
  iterations_30: ["heads=[pso_elm_lrf]", head.pso_elm_lrf.iterations=30]
  iterations_60: ["heads=[pso_elm_lrf]", head.pso_elm_lrf.iterations=60]
  iterations_120: ["heads=[pso_elm_lrf]", head.pso_elm_lrf.iterations=120]
