weight_decay: [0.0, 0.00001, 0.001]
