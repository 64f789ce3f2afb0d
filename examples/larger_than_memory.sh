#!/usr/bin/env bash
# Train and evaluate on a dataset that is larger than the memory limit. Run it in an empty directory.
# The first argument is the number of rows: try 100000000.
set -euo pipefail
clearwood generate agrawal --rows "${1:-3000000}" --function 7 -o events.parquet
clearwood sample events.parquet -o train.parquet --test test.parquet --fraction 0.1

# If this process is killed, the same command resumes from the last completed tree level.
clearwood train train.parquet --target class --max-depth 6 --memory-limit 600MB --work-dir scratch -o model.cw
clearwood evaluate model.cw test.parquet
