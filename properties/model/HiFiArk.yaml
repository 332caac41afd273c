class: recbole_mindsim.model.caum_baselines.hifi_ark:HiFiArk

news_encoder: frozen    # own trains the paper's news encoder, from the text model's word vectors.
dropout: 0.2
negatives: ~            # Non-clicks drawn for each click in training. ~ takes the whole impression.
archive_size: 5         # Pooling heads, each of which makes one vector of a user's archive.
orthogonality: 0.1      # The weight of the penalty on their overlap.
