# @package _global_
# No network: heads work on pixels or descriptors
model:
  kind: none
  image_size: 32
head:
  sca_scn: {inputs: [pixels]}
  scn: {inputs: [pixels]}
  rvfl: {inputs: [pixels]}
  linear: {inputs: [pixels]}
  kernel_elm: {inputs: [pixels]}
  pso_elm_lrf: {inputs: [pixels]}
  elm_lrf: {inputs: [pixels]}
  bbo_mlp: &descriptors {inputs: [colour_moments, drhog], kept_columns: 6, components: 10}
  pso_mlp: *descriptors
