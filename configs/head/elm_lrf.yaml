# @package head.elm_lrf
# Extreme learning machine with local receptive fields
estimator: ELMLRFClassifier
inputs: [feature_map]
search: null
filters: patches
maps: null  # 384, or 1024 with inputs=[embedding]
inner_maps: []  # the filter counts of earlier layers, such as [256]
pool_grid: 3
block_size: 8192
field: null
pool_stride: null
pool_reach: null
C: null  # 3, or chosen by leave-one-out with inputs=[embedding]
augment: mirror
