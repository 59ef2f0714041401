// Code as an app writes it for Apple's module. It imports nothing else, and so would compile on a Mac too.
import CoreML
import XCTest

private let tiny = URL(fileURLWithPath: #filePath).deletingLastPathComponent().deletingLastPathComponent()
    .appendingPathComponent("data/tiny.mlpackage")

/// In the form of the classes that Xcode generates for a model.
private class Input: MLFeatureProvider {
    var rows: MLMultiArray
    var featureNames: Set<String> { ["rows", "undeclared"] }

    init(rows: MLMultiArray) { self.rows = rows }
    convenience init(rows: MLShapedArray<Float16>) { self.init(rows: MLMultiArray(rows)) }

    func featureValue(for featureName: String) -> MLFeatureValue? {
        featureName == "rows" ? MLFeatureValue(multiArray: rows) : MLFeatureValue(string: "unused")
    }
}

private func counting() -> Input { Input(rows: MLShapedArray(scalars: (0..<16).map { Float16($0) }, shape: [2, 8])) }

private func load(_ function: String? = nil) throws -> MLModel {
    let compiled = try MLModel.compileModel(at: tiny)
    defer { try? FileManager.default.removeItem(at: compiled) }
    let configuration = MLModelConfiguration()
    configuration.computeUnits = .cpuAndNeuralEngine
    configuration.functionName = function
    return try MLModel(contentsOf: compiled, configuration: configuration)
}

final class CoreMLTests: XCTestCase {
    func testArraysFollowTheirStrides() throws {
        var storage: [Float] = [1, 2, 3, -1, 4, 5, 6, -1]
        try storage.withUnsafeMutableBytes { bytes in
            let array = try MLMultiArray(
                dataPointer: bytes.baseAddress!, shape: [2, 3], dataType: .float32, strides: [4, 1])
            XCTAssertEqual([array.count, array[3].intValue, array[[1, 2]].intValue], [6, 4, 6])
            array[[0, 1]] = 7
            XCTAssertEqual(MLShapedArray<Int32>(converting: array).scalars, [1, 7, 3, 4, 5, 6])
            XCTAssertEqual(MLShapedArray<Float>(array)[1].scalars, [4, 5, 6])
        }
        XCTAssertEqual(storage, [1, 7, 3, -1, 4, 5, 6, -1])
        XCTAssertEqual(try MLMultiArray([1, 2, 3]).dataType, .int32)
        XCTAssertThrowsError(try MLMultiArray(shape: [-1], dataType: .float16))
        XCTAssertThrowsError(try MLDictionaryFeatureProvider(dictionary: ["rows": Date()]))
    }

    func testAStateCarriesOverAndCanBeWritten() throws {
        let model = try load()
        let state = model.makeState()
        func step(_ model: MLModel) throws -> MLShapedArray<Float16> {
            let outputs = try model.prediction(from: counting(), using: state)
            return try XCTUnwrap(outputs.featureValue(for: "joined")?.shapedArrayValue(of: Float16.self))
        }
        let first = try step(model)
        let sums = zip(first[0].scalars, first[1].scalars).map { $0 + $1 }
        XCTAssertEqual(state.withMultiArray(for: "total") { MLShapedArray<Float16>($0).scalars }, sums)
        state.withMultiArray(for: "total") { total in for index in 0..<total.count { total[index] = 1 } }
        let last = first.count - 1
        XCTAssertEqual(try step(load("step"))[last].scalars, first[last].scalars.map { $0 + 1 })
    }

    func testFunctionsAndTheirDescriptions() async throws {
        let compiled = try await MLModel.compileModel(at: tiny)
        defer { try? FileManager.default.removeItem(at: compiled) }
        let asset = try MLModelAsset(url: compiled)
        let names = try await asset.functionNames
        XCTAssertEqual(names.sorted(), ["shift", "step"])
        let grid = try await asset.modelDescription(of: "shift").inputDescriptionsByName["grid"]?.multiArrayConstraint
        XCTAssertEqual(grid?.shapeConstraint.enumeratedShapes, [[3, 12], [1, 12], [5, 12]])

        let model = try await MLModel.load(contentsOf: compiled)
        let description = model.modelDescription
        let rows = try XCTUnwrap(description.inputDescriptionsByName["rows"]?.multiArrayConstraint)
        XCTAssertEqual(rows.dataType, .float16)
        XCTAssertEqual((rows.shapeConstraint.sizeRangeForDimension[0] as? NSRange)?.length, 16)
        XCTAssertEqual(rows.shapeConstraint.sizeRangeForDimension.map(\.rangeValue), [NSRange(1...16), NSRange(8...8)])
        XCTAssertEqual(description.stateDescriptionsByName["total"]?.stateConstraint?.bufferShape, [1, 4])
        XCTAssertEqual(description.metadata[.creatorDefinedKey] as? [String: String], ["purpose": "reader tests"])
        let outputs = try await model.prediction(from: counting(), using: model.makeState())
        XCTAssertEqual(outputs.featureNames, ["joined"])
    }

    func testBatchesAndBackings() throws {
        let model = try load("shift")
        let grids = try [0.0, 2].map {
            try MLDictionaryFeatureProvider(dictionary: [
                "grid": MLMultiArray(MLShapedArray(repeating: $0, shape: [1, 12]))
            ])
        }
        let batch = try model.predictions(fromBatch: MLArrayBatchProvider(array: grids))
        let rows = (0..<2).compactMap {
            batch.features(at: $0).featureValue(for: "shifted")?.shapedArrayValue(of: Float.self)
        }
        XCTAssertEqual(rows[0].scalars.map { $0 + 2 }, rows[1].scalars)
        let backing = try MLMultiArray(shape: [1, 12], dataType: .float32)
        let options = MLPredictionOptions()
        options.outputBackings = ["shifted": backing]
        _ = try model.prediction(from: grids[1], options: options)
        XCTAssertEqual(MLShapedArray<Float>(backing), rows[1])
    }

    func testMistakesThrowAndNameTheirCause() throws {
        func fails(_ cause: String, _ work: () throws -> Any) {
            XCTAssertThrowsError(try work()) { XCTAssert($0.localizedDescription.contains(cause), "\($0)") }
        }
        let model = try load()
        let narrow = Input(rows: try MLMultiArray(shape: [2, 7], dataType: .float16))
        fails("MLState") { try model.prediction(from: counting()) }
        fails("rows") { try model.prediction(from: narrow, using: model.makeState()) }
        fails("grid") { try load("shift").prediction(from: counting()) }
        fails("absent") { try load("absent") }
        fails("absent.mlpackage") { try MLModel.compileModel(at: URL(fileURLWithPath: "absent.mlpackage")) }
        XCTAssert(FileManager.default.fileExists(atPath: tiny.appendingPathComponent("Manifest.json").path))
    }
}
