"""What adapts RecBole and Ray to us, and needs nothing of ours but the settings."""
