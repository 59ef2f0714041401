// swift-tools-version: 6.0
import Foundation
import PackageDescription

#if os(Linux)
// Linux has no Core ML, so pippin stands in for it. PIPPIN_SOURCE is the folder of its source.
let dependency = Package.Dependency.package(name: "pippin", path: Context.environment["PIPPIN_SOURCE"] ?? "pippin")
let products = ["CoreML", "PippinTokenizer"].map { Target.Dependency.product(name: $0, package: "pippin") }
#else
let dependency = Package.Dependency.package(url: "https://github.com/huggingface/swift-transformers", exact: "1.3.3")
let products = [Target.Dependency.product(name: "Tokenizers", package: "swift-transformers")]
#endif

// A release has only the programs that suit its models.
let programs = ["Chat", "Decide"].filter {
    FileManager.default.fileExists(atPath: "\(Context.packageDirectory)/Sources/\($0)")
}

let package = Package(
    name: "Examples",
    platforms: [.macOS(.v15), .iOS(.v18)],
    dependencies: [dependency],
    targets: [.target(name: "Support", dependencies: products)]
        + programs.map { .executableTarget(name: $0, dependencies: ["Support"]) }
)
