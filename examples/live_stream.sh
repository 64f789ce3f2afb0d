#!/usr/bin/env bash
# Kill a stream with SIGKILL and resume it: each row is predicted exactly once. Run it in an empty directory.
set -euo pipefail
clearwood generate agrawal --rows 200000 -o events.csv
stream_command=(clearwood stream - --target class -o live.cw --resume --predictions predictions.csv --checkpoint-every 1)

# Send half of the rows and keep the pipe open. Kill the process once it has written a checkpoint.
mkfifo events.fifo
"${stream_command[@]}" <events.fifo &
stream_pid=$!
exec 3>events.fifo
head -n 100000 events.csv >&3
until [[ -e live.cw ]]; do
    kill -0 "$stream_pid"
    sleep 0.2
done
kill -9 "$stream_pid"
wait "$stream_pid" || true
exec 3>&-

# Replay the input from the start. --resume skips the rows that the checkpoint has already learned.
"${stream_command[@]}" <events.csv
[[ $(wc -l <predictions.csv) -eq $(wc -l <events.csv) ]]
echo "Each of the 200,000 rows has exactly one prediction."
