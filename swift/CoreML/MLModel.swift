internal import CPippin
import Foundation

open class MLModel: NSObject {
    public let configuration: MLModelConfiguration
    public let modelDescription: MLModelDescription
    private let engine: Engine

    /// As on a device, a model that cannot run says so here.
    public init(contentsOf url: URL, configuration: MLModelConfiguration) throws {
        let engine = try Engine(url, function: configuration.functionName)
        modelDescription = try MLModelDescription(engine.inspect(), function: configuration.functionName)
        try check { pippin_model_prepare(engine.handle, $0) }
        self.engine = engine
        self.configuration = configuration.copy() as! MLModelConfiguration
    }

    public convenience init(contentsOf url: URL) throws {
        try self.init(contentsOf: url, configuration: MLModelConfiguration())
    }

    public class func load(
        contentsOf url: URL, configuration: MLModelConfiguration = MLModelConfiguration()
    ) async throws -> MLModel {
        try MLModel(contentsOf: url, configuration: configuration)
    }

    public class func load(
        contentsOf url: URL, configuration: MLModelConfiguration = MLModelConfiguration(),
        completionHandler handler: @escaping (Result<MLModel, any Error>) -> Void
    ) {
        handler(Result { try MLModel(contentsOf: url, configuration: configuration) })
    }

    /// Nothing needs compiling. The result is a temporary link to the package, so an app may move or remove it.
    public class func compileModel(at modelURL: URL) throws -> URL { try link(to: modelURL) }

    public class func compileModel(at url: URL) async throws -> URL { try link(to: url) }

    public class func compileModel(at url: URL, completionHandler handler: @escaping (Result<URL, any Error>) -> Void) {
        handler(Result { try link(to: url) })
    }

    public func makeState() -> MLState { MLState(engine) }

    public func prediction(from input: any MLFeatureProvider) throws -> any MLFeatureProvider {
        try predict(input, nil, nil)
    }

    public func prediction(
        from input: any MLFeatureProvider, options: MLPredictionOptions
    ) throws -> any MLFeatureProvider {
        try predict(input, nil, options)
    }

    public func prediction(
        from input: any MLFeatureProvider, options: MLPredictionOptions = MLPredictionOptions()
    ) async throws -> any MLFeatureProvider {
        try Task.checkCancellation()
        return try predict(input, nil, options)
    }

    public func prediction(
        from inputFeatures: any MLFeatureProvider, using state: MLState
    ) throws -> any MLFeatureProvider {
        try predict(inputFeatures, state, nil)
    }

    public func prediction(
        from inputFeatures: any MLFeatureProvider, using state: MLState, options: MLPredictionOptions
    ) throws -> any MLFeatureProvider {
        try predict(inputFeatures, state, options)
    }

    public func prediction(
        from input: any MLFeatureProvider, using state: MLState, options: MLPredictionOptions = MLPredictionOptions()
    ) async throws -> any MLFeatureProvider {
        try Task.checkCancellation()
        return try predict(input, state, options)
    }

    public func predictions(fromBatch inputBatch: any MLBatchProvider) throws -> any MLBatchProvider {
        try predictions(from: inputBatch, options: MLPredictionOptions())
    }

    /// As on a device, a batch uses no output backings.
    public func predictions(
        from inputBatch: any MLBatchProvider, options: MLPredictionOptions
    ) throws -> any MLBatchProvider {
        MLArrayBatchProvider(
            array: try (0..<inputBatch.count).map { try predict(inputBatch.features(at: $0), nil, nil) })
    }

    private class func link(to package: URL) throws -> URL {
        _ = try Engine(package, function: nil)
        let name = "\(package.deletingPathExtension().lastPathComponent)_\(UUID()).mlmodelc"
        let link = FileManager.default.temporaryDirectory.appendingPathComponent(name)
        try FileManager.default.createSymbolicLink(atPath: link.path, withDestinationPath: package.path)
        return link
    }

    /// The model asks for the features that it declares, so a provider may hold others.
    private func predict(
        _ provider: any MLFeatureProvider, _ state: MLState?, _ options: MLPredictionOptions?
    ) throws -> any MLFeatureProvider {
        if state == nil, let name = modelDescription.stateDescriptionsByName.keys.min() {
            throw MLModelError(.generic, "The input feature for \(name) must be an MLState, but there is none")
        }
        var inputs: [String: MLMultiArray] = [:]
        for name in modelDescription.inputDescriptionsByName.keys {
            guard let value = provider.featureValue(for: name), !value.isUndefined else { continue }
            guard let array = value.multiArrayValue else {
                throw MLModelError(.featureType, "The input \(name) must be a multi-array, not \(value.type)")
            }
            inputs[name] = array
        }
        let handle = modelDescription.stateDescriptionsByName.isEmpty ? nil : state?.handle
        var outputs = try withExtendedLifetime(state) {
            try engine.predict(inputs, state: handle, description: modelDescription)
        }
        for (name, backing) in options?.outputBackings ?? [:] {
            guard let output = outputs[name] else { continue }
            guard let array = backing as? MLMultiArray, array.sizes == output.sizes, array.dataType == output.dataType
            else { throw MLModelError(.generic, "The backing of \(name) must be \(output.dataType) \(output.sizes)") }
            output.transfer(to: array)
            outputs[name] = array
        }
        return try MLDictionaryFeatureProvider(dictionary: outputs)
    }
}

open class MLModelAsset: NSObject {
    private let inspection: Inspection

    public init(url compiledModelURL: URL) throws {
        inspection = try Engine(compiledModelURL, function: nil).inspect()
    }

    /// Empty for a model of one function that is called `main`.
    public var functionNames: [String] {
        get async throws {
            let names = inspection.functions.map(\.name)
            return names == ["main"] ? [] : names
        }
    }

    public var modelDescription: MLModelDescription {
        get async throws { try MLModelDescription(inspection, function: nil) }
    }

    public func modelDescription(of functionName: String) async throws -> MLModelDescription {
        try MLModelDescription(inspection, function: functionName)
    }
}
