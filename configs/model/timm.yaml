# Any timm model, with model.name=
kind: timm
name: null
image_size: null  # by default, the size that the published weights were trained at
mirror_average: false
pretrained: true  # false starts from random weights
weights: null  # a local file, in place of the published weights
freeze: none  # none, all, or how many leading stages: five convolutional, then the embedding's
pooled_stages: 1  # the embedding joins the means of this many last stages
centred: false  # those means weigh the middle of the image more
probe: false  # start the classifier from logistic regression on the embedding
