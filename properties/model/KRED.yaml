class: recbole_mindsim.model.caum_baselines.kred:KRED

news_encoder: frozen    # own trains the paper's news encoder, from the text model's word vectors.
dropout: 0.2
negatives: ~            # Non-clicks drawn for each click in training. ~ takes the whole impression.
entities: true          # false runs on the text alone.
triples: ~              # A knowledge graph: a head, a relation and a tail on each line, by Wikidata id.
