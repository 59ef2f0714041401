// swift-tools-version: 6.0
// Core ML for Linux, over libpippin, which pkg-config must find. docs/reference/swift.md has the details.
import PackageDescription

let package = Package(
    name: "pippin",
    products: [
        .library(name: "CoreML", targets: ["CoreML"]),
        .library(name: "PippinTokenizer", targets: ["PippinTokenizer"]),
    ],
    targets: [
        .systemLibrary(name: "CPippin", path: "swift/CPippin", pkgConfig: "pippin"),
        .target(name: "CoreML", dependencies: ["CPippin"], path: "swift/CoreML"),
        .target(name: "PippinTokenizer", dependencies: ["CPippin"], path: "swift/PippinTokenizer"),
        .testTarget(name: "CoreMLTests", dependencies: ["CoreML"], path: "tests/swift"),
    ]
)
