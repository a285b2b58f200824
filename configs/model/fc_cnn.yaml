# Strided CNN on HSV and grey
kind: fc_cnn
image_size: 100
mirror_average: false
widths: [16, 32, 64, 128]
# The paper's three ablations are batch_norm=false, pooling=true and dropout=0.5.
batch_norm: true
pooling: false
dropout: 0.0
