class: recbole_mindsim.model.controls:MeanEmbedding
