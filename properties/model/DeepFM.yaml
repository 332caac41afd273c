class: recbole_mindsim.model.mindsim_baselines.deepfm:NewsDeepFM

mlp_hidden_size: [128, 128, 128]
dropout: 0.2
