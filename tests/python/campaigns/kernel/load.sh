#!/bin/sh -e
# Runs in the guest. `load KIND DIR` repeats a round of work in DIR until /tmp/stop exists, and
# adds a line to /tmp/KIND.rounds after each. /tmp/KIND.end then holds its exit code.
kind=$1
trap 'echo $? > /tmp/$kind.end' EXIT
cd "$2"

# A file goes into /tmp/sums once its fsync has returned.
files() {
  head -c $((1 + $1 * 104729 % 1500000)) /dev/urandom > /tmp/next
  dd if=/tmp/next of="new-$1" bs=256k conv=fsync status=none
  mv "new-$1" "file-$1"
  sync .
  echo "$(md5sum < /tmp/next | cut -c -32)  file-$1" >> /tmp/sums
}

commits() {
  mkdir -p "part-$(($1 % 3))"
  for name in a b c; do head -c 20000 /dev/urandom > "part-$(($1 % 3))/$name-$(($1 % 5))"; done
  git add --all
  git commit --quiet --message "Round $1"
  if [ $(($1 % 4)) = 0 ]; then git repack -adq; fi
}

exercises() {
  fsx -N 100 -S "$1" -P /tmp exercised
}

# A directory may have files from an earlier load.
round=$(cat /tmp/$kind.last 2> /dev/null || echo 0)
while [ ! -e /tmp/stop ]; do
  round=$((round + 1))
  echo $round > /tmp/$kind.last
  $kind $round
  echo >> /tmp/$kind.rounds
done
