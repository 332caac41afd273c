class: recbole_mindsim.model.deepfm:NewsDeepFM

mlp_hidden_size: [128, 128, 128]
dropout: 0.2
