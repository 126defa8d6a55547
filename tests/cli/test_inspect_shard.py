from support.shards import case_path


def test_shows_samples_and_extensions(project):
    run = project.run("inspect", str(case_path("gzipped")))
    assert "compressed with gzip, 4 samples in 8 members" in run.stdout
    assert "meta.json 4 176 B" in " ".join(run.stdout.split())


def test_json_has_the_counts_and_warnings(project):
    answer = project.run("inspect", "--json", str(case_path("appledouble"))).json
    assert (answer["samples"], answer["members"], answer["first_key"]) == (4, 17, "000000")
    assert answer["extensions"]["meta.json"] == {"count": 4, "bytes": 176}
    assert "hidden file" in answer["warnings"][0]["message"]


def test_a_shard_that_breaks_the_loader_is_described_and_fails(project):
    run = project.run("inspect", str(case_path("duplicate_name")), exit=1)
    assert "4 samples" in run.stdout
    assert "duplicate" in run.stderr


def test_a_damaged_shard_is_named(project):
    run = project.run("inspect", str(case_path("truncated_in_data")), exit=1)
    assert "truncated_in_data.tar: is truncated" in run.stderr
