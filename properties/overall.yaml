# Defaults for every model. A model's file in model/ goes over these, then --config_files, then flags.

# Files
cache_dir: ~            # Converted logs and text vectors. ~ is recbole-mindsim in the user's cache folder.
overwrite: false        # Write into an output folder that is not empty, replacing files of the same name.
show_progress: true
date_order: ~           # month_first or day_first, for dates such as 01/02/2024 that could be either.
encoding: ~             # Of a log's text files, such as windows-1252 or utf-16. ~ is UTF-8.
missing_items: refuse   # drop leaves out news that the log names and the table of items lacks.
bad_rows: refuse        # drop leaves out rows without a user or a possible time, and clicks from outside the lists.
units: {}               # s, ms, us or ns, for times from some start and for reading times, such as {seconds: ms}.
skip_checks: []         # Of users, lists, clicks, history, attributes, future and order: those that unusual but sound input fails.
normalize_log: true     # Sort a plain log, and unify ids and categories. Runs of format 3 and before have false.
accept_mind_license: false  # true accepts the Microsoft Research License Terms, and lets MIND be downloaded.

# Attributes (docs/own-log.md)
user_attributes: []     # Columns of the events that describe the reader, such as [subscriber, device].
item_attributes: []     # Columns of the table of items, such as [premium].

# A plain log (docs/own-log.md)
columns: {}             # Headings that we would not guess, such as {user: visitor, item: page}.
click_values: []        # The values of the clicked column that mean a click, such as [select_item].
shown_values: []        # The values that mean a showing, where there are several others. blank and none are special.
list_gap: 0             # Without impression ids, a user's rows up to this many seconds apart form one list.
items_file: ~           # The table of titles. ~ looks for items, news or articles.
history_file: ~         # The users' earlier clicks. ~ looks for history, and none reads no file.
history_until: ~        # Without that file, clicks before this time are the histories. ~ is a quarter of the training traffic.
unclicked_news: 20      # In a log of clicks alone, how many news to draw beside each click.

# Machine
seed: 2020
reproducibility: true   # Deterministic cuDNN.
use_gpu: true           # CUDA when there is one.
gpu_id: "0"

# Split
protocol: time          # time, or paper (disjoint in user and in time).
valid_start: ~          # Cut-offs such as 2019-11-13 or 2019-11-13T12:00. ~ takes the last two days, or more of a sparse log.
test_start: ~
day_start: ~            # The hour at which the log's days begin. With it, the last two days are held out however thin.
earlier_clicks: true    # false hides every label of the days being scored, as MIND's leaderboard does.
MAX_ITEM_LIST_LENGTH: 50  # How many of the latest clicks of a history a model reads.
popularity: false       # Add what other readers did with a news in the last 24 hours, with learned weights.
context: false          # Add a network on all that a simulated reader responds to, but the place in the list.
context_width: 32       # Of that network's two layers. 0 leaves a weighted sum of 14 of its inputs.

# Text
text_model: sentence-transformers/all-MiniLM-L6-v2  # A Hugging Face encoder, or its folder. none needs no titles.
text_pooling: ~         # mean or cls, without a prompt. ~ follows the text model's own files.
news_vectors: ~         # A file of your own vectors, in place of titles and text_model.
finetune_steps: 0       # Fine-tune the encoder on this many batches of training clicks, then freeze it.
finetune_learning_rate: 0.00002
projection: clicks      # The map from text vectors to news vectors: fitted on training clicks, or pca.
embedding_size: 64      # The size of a news vector.

# Training
epochs: 30
stopping_step: 2        # Stop after more than this many epochs without a better validation score. ~ runs all, and keeps the last.
train_batch_size: 128   # Impressions.
learner: adam           # adam, adamw, sgd, adagrad or rmsprop.
learning_rate: 0.001
weight_decay: 0.0

# Simulator
build_simulator: false  # true makes any model's run folder a simulator. MINDSim's is one anyway.

# Augmentation
simulated_users: 0      # Generated users to add to the training split.
simulator: ~            # The simulator that supplies them. ~ trains a MINDSim on the training users.
simulated_clicks: ~     # sampled, greedy or taste (docs/augmentation.md). ~ is taste, or greedy with popularity or context.
augmentation: validated # Validation gives added users a weight, zero included; a number fixes it. pooled trains on all at once.

# Evaluation
topk: [1, 5, 10]        # 5 and 10 are always reported.
valid_metric: auc
eval_batch_size: 256    # Impressions.
