class: recbole_mindsim.model.bpr:NewsBPR
