from releasebuild.cli.main import console

console()
