#!/bin/sh
# Installs an SDK of .NET into target/dotnets.
#   tests/dotnet.sh [VERSION]                       the slow tests use 10, which is the default
#   tests/dotnet.sh VERSION SOURCE.cs [OPTION…]     also compiles SOURCE.dll into the current folder
# The compiler is called directly, so no package is restored and no build server is left running.
set -eu
version=${1:-10}
"$(dirname "$0")/conda.sh" "dotnets/$version" "dotnet-sdk=$version"
[ $# -ge 2 ] || exit 0

sdk=$(realpath "$(dirname "$0")/../target/dotnets/$version/lib/dotnet")
source=$(realpath "$2")
name=$(basename "$source" .cs)
shift 2
for reference in "$sdk"/packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll; do
    set -- "$@" "-r:$reference"
done
export DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
"$sdk/dotnet" "$sdk"/sdk/*/Roslyn/bincore/csc.dll -nologo -optimize -unsafe -deterministic -debug:portable \
    "-pathmap:$(dirname "$source")=/src,$PWD=/out" "-out:$name.dll" "$@" "$source"
cat >"$name.runtimeconfig.json" <<EOF
{"runtimeOptions": {
  "framework": {"name": "Microsoft.NETCore.App", "version": "$version.0.0"},
  "configProperties": {"System.Globalization.Invariant": true}
}}
EOF
