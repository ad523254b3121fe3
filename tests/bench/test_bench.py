import json


def test_bench_gives_each_row_a_baseline(cli, tmp_path):
    groups = "core", "runtimes", "calls", "frames", "adapters", "busy"
    assert cli("bench", "--seconds", "0", "--json", tmp_path / "times.json", "--threads", 1, "--only", *groups)[0] == 0
    rows = json.loads((tmp_path / "times.json").read_text())
    assert len(rows) > 10 and all(row["speed"] == row["baseline_median"] / row["median"] > 0 for row in rows)
