# For EB-NeRD, whose titles are in Danish.
text_model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
user_attributes: [is_subscriber, is_sso_user, device_type]
item_attributes: [premium]
