import CoreML
import Foundation
import Support

/// One conversation with a model. The next takes a new one, and so a new state.
protocol LanguageModel {
    /// How many tokens it can hold.
    var context: Int { get }
    /// Feeds `ids[start...]`, and gives the logits of the token after them.
    mutating func feed(_ ids: [Int], from start: Int) throws -> [Float]
}

/// A package, or a folder of parts. Of several packages, the first by name; one called stateful goes before.
func findModel(at url: URL) throws -> URL {
    if url.pathExtension == "mlpackage" || exists("meta.yaml", in: url) { return url }
    let packages = entries(of: url).filter { $0.pathExtension == "mlpackage" }
    let stateful = packages.filter { $0.lastPathComponent.contains("stateful") }
    let parts = entries(of: url).filter { exists("meta.yaml", in: $0) }
    guard let found = (stateful + packages + parts).first else { throw Failure("\(url.path) holds no Core ML model") }
    return found
}

func loadModel(at url: URL) async throws -> any LanguageModel {
    guard url.pathExtension == "mlpackage" else { return try await Parts(folder: url) }
    let compiled = try await CompiledPackage(url)
    let main = try Function(compiled)
    if main.model.modelDescription.stateDescriptionsByName.isEmpty { return try Stateless(main) }
    return try Stateful(compiled, main: main)
}

/// Row r is the token at `start + r`, which sees itself and all before it.
private func causalMask(start: Int, rows: Int, columns: Int, blocked: Float16) -> MLMultiArray {
    .halves(shape: [1, 1, rows, columns]) { $0 % columns <= start + $0 / columns ? 0 : blocked }
}

/// Keys and values stay in Core ML's state. The mask's width tells the model where new ones go.
struct Stateful: LanguageModel {
    let context: Int
    private let chunk: Int
    private let main: Function
    private let state: MLState
    private let idsName: String
    private let maskName: String
    // A model with recurrent layers has functions of fixed sizes, and the caller carries those layers' states.
    private let single: Function?
    private var carried: [String: MLMultiArray] = [:]

    init(_ compiled: CompiledPackage, main: Function) throws {
        self.main = main
        state = main.model.makeState()
        idsName = try main.input("inputIds", "input_ids")
        maskName = try main.input("causalMask", "causal_mask")
        single = main.inputNames.contains("valid_length") ? try Function(compiled, name: "decode") : nil
        chunk = main.largestShape(of: idsName)[1]
        context = main.largestShape(of: maskName)[3] - (single == nil ? 0 : chunk - 1)  // Less the slots for padding.
        for name in main.inputNames where name.contains("_state_") {
            carried[name] = MLMultiArray(MLShapedArray<Float>(repeating: 0, shape: main.largestShape(of: name)))
        }
    }

    mutating func feed(_ ids: [Int], from start: Int) throws -> [Float] {
        var logits: [Float] = []
        for first in stride(from: start, to: ids.count, by: chunk) {
            let tokens = ids[first...].prefix(chunk)
            let rows = single != nil && tokens.count > 1 ? chunk : tokens.count
            var inputs = carried
            inputs[idsName] = .integers(padded(tokens, to: rows), shape: [1, rows])
            inputs[maskName] = causalMask(start: first, rows: rows, columns: first + rows, blocked: -65504)
            if single != nil { inputs["valid_length"] = .integers([tokens.count], shape: [1]) }
            let outputs = try (rows == 1 ? single ?? main : main).call(inputs, state: state)
            for name in carried.keys { carried[name] = try outputs["new_\(name)"] }
            logits = try outputs["logits"].row(tokens.count - 1)
        }
        return logits
    }
}

/// Every call takes the whole text, padded on the right.
struct Stateless: LanguageModel {
    let context: Int
    private let main: Function
    private let idsName: String

    init(_ main: Function) throws {
        self.main = main
        idsName = try main.input("input_ids", "inputIds")
        context = main.largestShape(of: idsName)[1]
    }

    func feed(_ ids: [Int], from start: Int) throws -> [Float] {
        var inputs: [String: MLMultiArray] = [:]
        for name in main.inputNames {
            let isMask = name.lowercased().contains("mask")
            let values = name == idsName ? ids : isMask ? ids.map { _ in 1 } : Array(0..<context)
            inputs[name] = .integers(padded(values, to: context), shape: main.largestShape(of: name))
        }
        return try main.call(inputs)["logits"].row(ids.count - 1)
    }
}

/// ANEMLL's layout for the Neural Engine: an embedding, chunks of layers that share one state, and a head.
struct Parts: LanguageModel {
    let context: Int
    private let batch: Int
    private let embedding: Function
    private let head: Function
    private let prefill: [Function]
    private let infer: [Function]
    private let state: MLState

    init(folder: URL) async throws {
        func compile(_ role: String) async throws -> [CompiledPackage] {
            var compiled: [CompiledPackage] = []
            for url in entries(of: folder) where url.pathExtension == "mlpackage" {
                if url.lastPathComponent.contains(role) { compiled.append(try await CompiledPackage(url)) }
            }
            if compiled.isEmpty { throw Failure("\(folder.path) has no *\(role)*.mlpackage") }
            return compiled
        }
        embedding = try Function(await compile("_embeddings")[0], units: .cpuAndNeuralEngine)
        head = try Function(await compile("_lm_head")[0], units: .cpuAndNeuralEngine)
        let chunks = try await compile("_chunk_")
        prefill = try chunks.map { try Function($0, name: "prefill", units: .cpuAndNeuralEngine) }
        infer = try chunks.map { try Function($0, name: "infer", units: .cpuAndNeuralEngine) }
        state = prefill[0].model.makeState()
        let mask = prefill[0].largestShape(of: try prefill[0].input("causal_mask"))
        (batch, context) = (mask[2], mask[3])
    }

    private func run(_ chunks: [Function], _ ids: ArraySlice<Int>, rows: Int) throws -> MLMultiArray {
        let start = ids.startIndex
        var hidden = try embedding.call(["input_ids": .integers(padded(ids, to: rows), shape: [1, rows])])[
            "hidden_states"]
        var inputs: [String: MLMultiArray] = [
            "position_ids": .integers(start..<start + rows, shape: [rows]),
            "causal_mask": causalMask(start: start, rows: rows, columns: context, blocked: -40000),  // Apple's advice.
            "current_pos": .integers([start], shape: [1]),
        ]
        for chunk in chunks {
            inputs["hidden_states"] = hidden
            hidden = try chunk.call(inputs, state: state)["output_hidden_states"]
        }
        return hidden
    }

    func feed(_ ids: [Int], from start: Int) throws -> [Float] {
        let last = ids.count - 1  // `prefill` gives no logits, so the last token goes through `infer`.
        for first in stride(from: start, to: last, by: batch) {
            _ = try run(prefill, ids[first..<last].prefix(batch), rows: batch)
        }
        let pieces = try head.call(["hidden_states": run(infer, ids[last...], rows: 1)])
        return try (1...pieces.count).flatMap { try pieces["logits\($0)"].row() }
    }
}
