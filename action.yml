name: Understudy
description: Runs the job's CUDA builds and tests without an NVIDIA GPU
branding:
  icon: cpu
  color: green

inputs:
  cuda-version:
    description: Also lay out this CUDA toolkit from NVIDIA's wheels, such as "13.0". Empty leaves the toolkit to you
    default: ""
  cache:
    description: Whether compiled kernels are kept between runs
    default: "true"
  archive:
    description: A tarball from `cargo xtask dist`, to install in place of the release that belongs to this action
    default: ""

runs:
  using: composite
  steps:
    - id: setup
      name: Install and activate Understudy
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/setup.sh"
      env:
        INPUT_CUDA_VERSION: ${{ inputs.cuda-version }}
        INPUT_ARCHIVE: ${{ inputs.archive }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
        JOB_INDEX: ${{ strategy.job-index }}

    # An entry is never replaced, so each run saves its own and starts from the newest.
    - if: inputs.cache == 'true'
      uses: actions/cache@v4
      with:
        path: ${{ env.UNDERSTUDY_CACHE_DIR }}
        key: ${{ steps.setup.outputs.cache-prefix }}${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.setup.outputs.cache-prefix }}

    # Only a JavaScript action can run at the end of a job, and `uses` takes only a fixed path from the workspace. This
    # one leads to the copy of action/summary that setup.sh leaves in RUNNER_TEMP.
    - if: steps.setup.outputs.summary == 'true'
      uses: ./../../_temp/understudy/summary
