class: recbole_mindsim.model.stock:NewsFPMC
