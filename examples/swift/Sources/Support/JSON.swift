import Foundation

/// JSON that keeps the order of an object's members, which a decision's prompt depends on. Foundation's does not.
package enum JSON {
    case literal(String)  // A number as it was written, true, false or null.
    case string(String)
    case array([JSON])
    case object([(key: String, value: JSON)])

    package static var null: JSON { .literal("null") }

    package init(parsing data: Data) throws {
        var rest = Array(data)[...]
        if rest.starts(with: [0xef, 0xbb, 0xbf]) { rest.removeFirst(3) }
        self = try rest.takeValue()
        guard rest.allSatisfy({ $0 <= 32 }) else { throw rest.failure }
    }

    /// Null if there is no such file.
    package init(_ name: String, in folder: URL) throws {
        self =
            exists(name, in: folder) ? try JSON(parsing: Data(contentsOf: folder.appendingPathComponent(name))) : .null
    }

    package var isNull: Bool { if case .literal("null") = self { true } else { false } }
    package var isTrue: Bool { if case .literal("true") = self { true } else { false } }
    package var number: Double? { if case .literal(let text) = self { Double(text) } else { nil } }
    package var integer: Int? { if case .literal(let text) = self { Int(text) } else { nil } }
    package var string: String? { if case .string(let text) = self { text } else { nil } }
    package var items: [JSON] { if case .array(let items) = self { items } else { [] } }
    package var members: [(key: String, value: JSON)] { if case .object(let members) = self { members } else { [] } }

    package subscript(key: String) -> JSON { members.first { $0.key == key }?.value ?? .null }

    /// Without spaces, and with numbers and escapes as Python spells them.
    package func text(sortingKeys: Bool = false) -> String {
        switch self {
        case .literal(let text):
            guard text.contains(where: ".eE".contains), let number else { return text == "-0" ? "0" : text }
            return number.description
        case .string(let text):
            let short: [Unicode.Scalar: String] = [
                "\"": "\\\"", "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t", "\u{8}": "\\b", "\u{c}": "\\f",
            ]
            let pieces = text.unicodeScalars.map {
                short[$0] ?? ($0.value < 32 ? String(format: "\\u%04x", $0.value) : String($0))
            }
            return "\"\(pieces.joined())\""
        case .array(let items):
            return "[\(items.map { $0.text(sortingKeys: sortingKeys) }.joined(separator: ","))]"
        case .object(var members):
            if sortingKeys { members.sort { $0.key.utf8.lexicographicallyPrecedes($1.key.utf8) } }
            let pieces = members.map { "\(JSON.string($0.key).text()):\($0.value.text(sortingKeys: sortingKeys))" }
            return "{\(pieces.joined(separator: ","))}"
        }
    }
}

extension ArraySlice<UInt8> {
    fileprivate var failure: Failure { Failure("the JSON is not valid at byte \(startIndex)") }

    private mutating func take(_ mark: Unicode.Scalar) -> Bool {
        self = drop { $0 <= 32 }
        guard first == UInt8(ascii: mark) else { return false }
        removeFirst()
        return true
    }

    private mutating func takeList(until end: Unicode.Scalar, _ takeItem: (inout Self) throws -> Void) throws {
        if take(end) { return }
        repeat { try takeItem(&self) } while take(",")
        guard take(end) else { throw failure }
    }

    fileprivate mutating func takeValue() throws -> JSON {
        if take("[") {
            var items: [JSON] = []
            try takeList(until: "]") { items.append(try $0.takeValue()) }
            return .array(items)
        }
        if take("{") {
            var members: [(key: String, value: JSON)] = []
            try takeList(until: "}") { rest in
                guard let key = try rest.takeValue().string, rest.take(":") else { throw rest.failure }
                let place = members.firstIndex { $0.key == key }  // A repeated key has its last value.
                let member = (key, try rest.takeValue())
                if let place { members[place] = member } else { members.append(member) }
            }
            return .object(members)
        }
        let whole = self
        if take("\"") {
            while let byte = popFirst(), byte != UInt8(ascii: "\"") {
                if byte == UInt8(ascii: "\\") { _ = popFirst() }
            }
            guard let text = try? JSONDecoder().decode(String.self, from: Data(whole[..<startIndex])) else {
                throw whole.failure
            }
            return .string(text)
        }
        let word = String(decoding: prefix { $0 > 32 && !",]}".utf8.contains($0) }, as: UTF8.self)
        guard Double(word) != nil || ["true", "false", "null"].contains(word) else { throw failure }
        removeFirst(word.utf8.count)
        return .literal(word)
    }
}
