class: recbole_mindsim.model.caum:CAUM

news_encoder: frozen    # own trains the paper's news encoder, from the text model's word vectors.
learning_rate: 0.0003
dropout: 0.2
inner_dropout: 0.0      # On the matcher's inputs and, in the own encoder, on entities, categories and self-attention.
entity_attention: ~     # In the own encoder: heads, and the size of each. ~ is as for words.
negatives: 4            # Non-clicks drawn for each click in training. ~ takes the whole impression.
n_heads: 4
pooling_sizes: [64, 32]         # The hidden layers of the attention pooling's MLP.
candidate_self_attention: true  # false hides the candidate from this module.
candidate_cnn: true
candidate_pooling: true
eval_batch_size: 32
