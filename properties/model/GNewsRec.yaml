class: recbole_mindsim.model.caum_baselines.gnewsrec:GNewsRec

news_encoder: frozen    # own trains the paper's news encoder, from the text model's word vectors.
dropout: 0.2
negatives: ~            # Non-clicks drawn for each click in training. ~ takes the whole impression.
