# 100 images each of ten Caltech-101 classes, split 70 / 15 / 15
defaults: [caltech101, _self_]
classes: [airplanes, bonsai, car_side, chandelier, Faces, hawksbill, ketch, Leopards, Motorbikes, watch]
per_class: 100
val_size: 0.15
test_size: 0.15
