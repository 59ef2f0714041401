import CoreML
import Foundation

/// A package, compiled for this device. That takes a while, so an app would ship the result, or keep it.
package final class CompiledPackage {
    fileprivate let url: URL

    package init(_ package: URL) async throws { url = try await MLModel.compileModel(at: package) }

    deinit { try? FileManager.default.removeItem(at: url) }
}

/// One function of a package.
package struct Function {
    package let model: MLModel
    private let compiled: CompiledPackage  // Its files must outlive the model.

    package init(_ compiled: CompiledPackage, name: String? = nil, units: MLComputeUnits = .cpuAndGPU) throws {
        try Task.checkCancellation()
        let configuration = MLModelConfiguration()
        configuration.functionName = name
        configuration.computeUnits = units
        model = try MLModel(contentsOf: compiled.url, configuration: configuration)
        self.compiled = compiled
    }

    package var inputNames: [String] { Array(model.modelDescription.inputDescriptionsByName.keys) }

    /// The spelling that this function uses for an input.
    package func input(_ spellings: String...) throws -> String {
        guard let name = spellings.first(where: inputNames.contains) else {
            throw Failure("the model has no input \(spellings[0]), so it is not one that this example can drive")
        }
        return name
    }

    package func largestShape(of input: String) -> [Int] {
        guard let array = model.modelDescription.inputDescriptionsByName[input]?.multiArrayConstraint else { return [] }
        guard array.shapeConstraint.type == .range else { return array.shape.map(\.intValue) }
        return array.shapeConstraint.sizeRangeForDimension.map { $0.rangeValue.upperBound - 1 }
    }

    /// Cancelling takes effect between calls.
    package func call(_ inputs: [String: MLMultiArray], state: MLState? = nil) throws -> Outputs {
        try Task.checkCancellation()
        let features = try MLDictionaryFeatureProvider(dictionary: inputs)
        guard let state else { return Outputs(provider: try model.prediction(from: features)) }
        return Outputs(provider: try model.prediction(from: features, using: state))
    }
}

package struct Outputs {
    fileprivate let provider: any MLFeatureProvider

    package var count: Int { provider.featureNames.count }

    package subscript(name: String) -> MLMultiArray {
        get throws {
            guard let array = provider.featureValue(for: name)?.multiArrayValue else {
                throw Failure("the model has no output \(name)")
            }
            return array
        }
    }
}

package func padded(_ values: some Sequence<Int>, to count: Int, with filler: Int = 0) -> [Int] {
    Array((Array(values) + repeatElement(filler, count: count)).prefix(count))
}

extension MLMultiArray {
    package static func integers(_ values: some Sequence<Int>, shape: [Int]) -> MLMultiArray {
        MLMultiArray(MLShapedArray(scalars: values.map { Int32($0) }, shape: shape))
    }

    /// `value` gets each element's index, counted along the last axis first.
    package static func halves(shape: [Int], _ value: (Int) -> Float16) -> MLMultiArray {
        MLMultiArray(MLShapedArray(scalars: (0..<shape.reduce(1, *)).map(value), shape: shape))
    }

    /// One row of the last axis. An output's rows may be padded, so they are found by its strides.
    package func row(_ index: Int = 0) -> [Float] {
        let strides = strides.map(\.intValue)
        let start = strides.count > 1 ? index * strides[strides.count - 2] : 0
        let offsets = (0..<shape[shape.count - 1].intValue).map { start + $0 * strides[strides.count - 1] }
        if dataType == .float16 {
            return withUnsafeBufferPointer(ofType: Float16.self) { data in offsets.map { Float(data[$0]) } }
        }
        return withUnsafeBufferPointer(ofType: Float.self) { data in offsets.map { data[$0] } }
    }
}
