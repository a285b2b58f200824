"""The files of a run directory that several commands read or write."""

CONFIG, RESULTS, REPORT, SAMPLES = "config.yaml", "results.json", "report.html", "samples.csv"
MODEL, SUMMARY, SPLIT_RECORD = "model", "summary.json", "splits.json"
LABEL_ISSUES = "label_issues.csv"
