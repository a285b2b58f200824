# @package head.scn_pixels
# The plain SCN on raw pixels, as a baseline
defaults: [scn@_here_, _self_]
inputs: [pixels]
