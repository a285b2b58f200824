# @package _global_
# The paper's BBO against PSO by generation, over 10 splits; also for data=fruits3
defaults: [bbo_mlp, _self_]
repeats: 10
select: bbo_mlp
head:
  bbo_mlp: &paper
    {inputs: [colour_moments, drhog], readout: searched, loss: mse, hidden: 33, bound: 10, grid: 0.1,
     whiten: true, population: 200, iterations: 250, search_rows: null}
  pso_mlp:
    <<: *paper
    search_options: {inertia: [0.3, 0.3], cognitive: 1, social: 1}
compare:
  generation_10: [head.bbo_mlp.iterations=10, head.pso_mlp.iterations=10]
  generation_20: [head.bbo_mlp.iterations=20, head.pso_mlp.iterations=20]
  generation_30: [head.bbo_mlp.iterations=30, head.pso_mlp.iterations=30]
  generation_50: [head.bbo_mlp.iterations=50, head.pso_mlp.iterations=50]
  generation_100: [head.bbo_mlp.iterations=100, head.pso_mlp.iterations=100]
