internal import CPippin
import Foundation

/// What a model keeps between predictions. As on a device, only one of them may use it at a time.
open class MLState: NSObject, @unchecked Sendable {
    let handle: OpaquePointer?
    private let engine: Engine  // It must outlive the state.

    init(_ engine: Engine) {
        var made: OpaquePointer?
        do {
            try check { pippin_state_create(engine.handle, &made, $0) }
        } catch {
            fatalError("\(error)")  // Apple's `makeState` cannot fail.
        }
        handle = made
        self.engine = engine
    }

    deinit { pippin_state_destroy(handle) }

    /// The array is the state itself, for reading and writing, and is valid only inside `body`.
    public func withMultiArray<R>(for stateName: String, _ body: (MLMultiArray) throws -> R) rethrows -> R {
        var item = pippin_ndarray()
        guard pippin_state_view(handle, stateName, &item, nil) == PIPPIN_OK, let array = MLMultiArray(viewing: item)
        else { fatalError("The model has no state \(stateName)") }
        return try withExtendedLifetime(self) { try body(array) }
    }
}
