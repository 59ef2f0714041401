import Foundation

package struct Failure: Error, CustomStringConvertible {
    package let description: String

    package init(_ description: String) { self.description = description }
}

package func setting(_ name: String) -> String? {
    ProcessInfo.processInfo.environment[name].flatMap { $0.isEmpty ? nil : $0 }
}

/// What COREML_PACKAGE names, or else the release that this file lies in. An app would look in its bundle.
package func modelLocation() -> URL {
    if let path = setting("COREML_PACKAGE") { return URL(fileURLWithPath: path) }
    return (0..<5).reduce(URL(fileURLWithPath: #filePath)) { url, _ in url.deletingLastPathComponent() }
}

/// Sorted by name. A path that is no folder has none.
package func entries(of folder: URL) -> [URL] {
    let names = (try? FileManager.default.contentsOfDirectory(atPath: folder.path)) ?? []
    return names.sorted().map { folder.appendingPathComponent($0) }
}

package func exists(_ name: String, in folder: URL) -> Bool {
    FileManager.default.fileExists(atPath: folder.appendingPathComponent(name).path)
}

/// Runs `work` as a task that Ctrl-C cancels, as an app's Stop button would, and reports its error.
package func runProgram(_ work: @escaping @Sendable () async throws -> Void) async {
    signal(SIGINT, SIG_IGN)
    let task = Task { try await work() }
    let interrupts = DispatchSource.makeSignalSource(signal: SIGINT)
    interrupts.setEventHandler { @Sendable in task.cancel() }
    interrupts.resume()
    defer { interrupts.cancel() }
    do {
        try await task.value
    } catch {
        let cancelled = error is CancellationError
        FileHandle.standardError.write(Data((cancelled ? "\ncancelled\n" : "\(error)\n").utf8))
        exit(cancelled ? 130 : 1)
    }
}
