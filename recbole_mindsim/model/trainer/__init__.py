"""RecBole's Trainer, for impressions."""
