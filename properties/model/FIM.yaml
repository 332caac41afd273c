class: recbole_mindsim.model.caum_baselines.fim:FIM

news_encoder: frozen    # own trains the paper's news encoder, from the text model's word vectors.
dropout: 0.2
negatives: 4            # Non-clicks drawn for each click in training. ~ takes the whole impression.
eval_batch_size: 32
