- id: releasebuild-check
  name: releasebuild check
  description: Fail unless release.toml, release.lock and the files that are present agree.
  entry: releasebuild check --allow-missing
  language: python
  pass_filenames: false
  always_run: true
