hidden_size: [64, 128]
