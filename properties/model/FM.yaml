class: recbole_mindsim.model.fm:NewsFM
