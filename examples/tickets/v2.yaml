extend: runs/v1
output: runs/v2
tasks:
  tickets:
    train: [labelled.csv, more.csv]
    heads:
      tickets: {type: classify, rename: {bug: engineering}}
