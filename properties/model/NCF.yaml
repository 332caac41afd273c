class: recbole_mindsim.model.mindsim_baselines.ncf:NCF

mlp_hidden_size: [128, 64]
dropout: 0.2
