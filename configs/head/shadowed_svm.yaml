# @package head.shadowed_svm
# An SVM for the images that the network is unsure of
estimator: ShadowedSVMClassifier
inputs: [probabilities, embedding, colour_histogram, lbp, hog]
stage_one: given
shadow: sum
descriptor_weights: [0.25, 0.5]
costs: [2, 10]
blends: [0.3, 0.6, 0.9]
max_samples: 10000
test_thresholds_row: false  # also report the paper's way, with thresholds from the test images
