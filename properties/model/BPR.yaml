class: recbole_mindsim.model.mindsim_baselines.bpr:NewsBPR
