from recbole_mindsim.studies.arguments import output_folder


def test_commands_that_start_within_one_second_get_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(5):
        output_folder(None, "simulation").mkdir(parents=True)
    assert len(list((tmp_path / "saved").iterdir())) == 5
