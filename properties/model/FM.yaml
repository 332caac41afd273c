class: recbole_mindsim.model.mindsim_baselines.fm:NewsFM
