# Five Corel classes: 30 training and 70 test images each
defaults: [corel, _self_]
classes: [beach, dinosaurs, elephants, flowers, horses]
