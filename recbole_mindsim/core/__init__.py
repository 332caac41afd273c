"""Settings, storage, migrations, errors and threads, and what adapts RecBole and Ray."""
