name: Understudy's summary
description: Adds the number of kernels that were launched to the job's summary, when the job ends

runs:
  using: node24
  main: index.cjs
  post: index.cjs
