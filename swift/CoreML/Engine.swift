internal import CPippin
import Foundation

/// A model that libpippin has opened. Threads may share it.
final class Engine: @unchecked Sendable {
    let handle: OpaquePointer?

    /// PIPPIN_MATH and PIPPIN_THREADS mean what they do to the coremltools plug-in.
    init(_ url: URL, function: String?) throws {
        var options = pippin_model_options()
        options.size = MemoryLayout<pippin_model_options>.size
        let maths = ["exact": PIPPIN_MATH_EXACT, "fast": PIPPIN_MATH_FAST, "fp16": PIPPIN_MATH_FP16]
        options.math = try setting("PIPPIN_MATH", "exact, fast or fp16") { maths[$0] } ?? PIPPIN_MATH_EXACT
        options.threads = try setting("PIPPIN_THREADS", "a number") { Int32($0) } ?? 0
        let name = function.flatMap { strdup($0) }
        defer { free(name) }
        options.function = UnsafePointer(name)
        var opened: OpaquePointer?
        try check { pippin_model_open(url.resolvingSymlinksInPath().path, &options, &opened, $0) }
        handle = opened
    }

    deinit { pippin_model_close(handle) }

    func inspect() throws -> Inspection {
        var json: UnsafeMutablePointer<CChar>?
        try check { pippin_model_inspect(handle, &json, $0) }
        defer { pippin_free(json) }
        return try JSONDecoder().decode(Inspection.self, from: Data(bytes: json!, count: strlen(json!)))
    }

    /// Each output has the type that `description` declares, as on a device.
    func predict(
        _ inputs: [String: MLMultiArray], state: OpaquePointer?, description: MLModelDescription
    ) throws -> [String: MLMultiArray] {
        let held = inputs.map { name, array in
            (
                name: strdup(name), array: array.dense(as: array.dataType),
                shape: UnsafeMutableBufferPointer<Int64>.allocate(capacity: array.sizes.count)
            )
        }
        defer {
            for input in held {
                free(input.name)
                input.shape.deallocate()
            }
        }
        let items = held.map { name, array, shape in
            _ = shape.initialize(from: array.sizes.map(Int64.init))
            return pippin_ndarray(
                name: name, type: array.dataType.element, rank: shape.count, shape: shape.baseAddress,
                data: array.dataPointer)
        }
        var results: UnsafeMutablePointer<pippin_ndarrays>?
        try check { pippin_predict(handle, nil, state, items, items.count, &results, $0) }
        defer { pippin_ndarrays_free(results) }
        var outputs: [String: MLMultiArray] = [:]
        for item in UnsafeBufferPointer(start: results!.pointee.items, count: results!.pointee.count) {
            let name = String(cString: item.name)
            guard let view = MLMultiArray(viewing: item),
                let declared = description.outputDescriptionsByName[name]?.multiArrayConstraint
            else { throw MLModelError(.featureType, "The output \(name) is of a type that no MLMultiArray holds") }
            outputs[name] = MLMultiArray(sizes: view.sizes, dataType: declared.dataType)
            view.transfer(to: outputs[name]!)
        }
        return outputs
    }
}

private func setting<Value>(_ name: String, _ expected: String, _ parse: (String) -> Value?) throws -> Value? {
    guard let text = ProcessInfo.processInfo.environment[name], !text.isEmpty else { return nil }
    guard let value = parse(text) else { throw MLModelError(.generic, "\(name) is '\(text)'; expected \(expected)") }
    return value
}

extension MLMultiArrayDataType {
    fileprivate var element: pippin_element_type {
        switch self {
        case .double: PIPPIN_ELEMENT_FLOAT64
        case .float32: PIPPIN_ELEMENT_FLOAT32
        case .float16: PIPPIN_ELEMENT_FLOAT16
        case .int32: PIPPIN_ELEMENT_INT32
        case .int8: PIPPIN_ELEMENT_INT8
        }
    }
}

extension MLMultiArray {
    /// Borrows the library's memory. A scalar has the shape [1], as in Core ML.
    convenience init?(viewing item: pippin_ndarray) {
        let types: [MLMultiArrayDataType] = [.double, .float32, .float16, .int32, .int8]
        guard let type = types.first(where: { $0.element == item.type }) else { return nil }
        let sizes = UnsafeBufferPointer(start: item.shape, count: item.rank).map(Int.init)
        self.init(sizes: sizes.isEmpty ? [1] : sizes, dataType: type, data: .init(mutating: item.data))
    }
}
