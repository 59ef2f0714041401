import Foundation

public enum MLComputeUnits: Int, Sendable {
    case cpuOnly, cpuAndGPU, all, cpuAndNeuralEngine
}

public struct MLOptimizationHints: Equatable, Sendable {
    public enum ReshapeFrequency: Int, Sendable {
        case frequent, infrequent
    }

    public enum SpecializationStrategy: Int, Sendable {
        case `default`, fastPrediction
    }

    public var reshapeFrequency = ReshapeFrequency.frequent
    public var specializationStrategy = SpecializationStrategy.default

    public init() {}
}

/// Only `functionName` has an effect. The rest are preferences, and everything runs on the CPU.
open class MLModelConfiguration: NSObject, NSCopying {
    public var functionName: String?
    public var computeUnits = MLComputeUnits.all
    public var modelDisplayName: String?
    public var allowLowPrecisionAccumulationOnGPU = false
    public var optimizationHints = MLOptimizationHints()

    public override init() {}

    public func copy(with zone: NSZone? = nil) -> Any {
        let copy = MLModelConfiguration()
        copy.functionName = functionName
        copy.computeUnits = computeUnits
        copy.modelDisplayName = modelDisplayName
        copy.allowLowPrecisionAccumulationOnGPU = allowLowPrecisionAccumulationOnGPU
        copy.optimizationHints = optimizationHints
        return copy
    }
}

open class MLPredictionOptions: NSObject {
    /// By name, the arrays that outputs are to be written into.
    public var outputBackings: [String: Any] = [:]
    public var usesCPUOnly = false

    public override init() {}
}
