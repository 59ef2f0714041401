internal import CPippin
import Foundation

/// A model's tokenizer and chat template. Text that spells a control token stays text.
public final class PippinTokenizer: @unchecked Sendable {  // The library's object is immutable.
    public struct Failure: LocalizedError, CustomStringConvertible {
        public let description: String
        public var errorDescription: String? { description }
    }

    private let chat: OpaquePointer?
    private var tokenizer: OpaquePointer? { pippin_chat_tokenizer(chat) }

    /// `folder` holds a tokenizer.json.
    public init(folder: URL) throws {
        var opened: OpaquePointer?
        try check { pippin_chat_open(folder.path, &opened, $0) }
        chat = opened
    }

    deinit { pippin_chat_close(chat) }

    /// With `addSpecialTokens`, what the tokenizer puts around a text is added.
    public func encode(_ text: String, addSpecialTokens: Bool = false) throws -> [Int] {
        var ids: UnsafeMutablePointer<Int32>?
        var count = 0
        let flags = addSpecialTokens ? UInt32(PIPPIN_ENCODE_ADD_SPECIAL) : 0
        try check { pippin_tokenizer_encode(tokenizer, text, text.utf8.count, flags, &ids, &count, $0) }
        defer { pippin_free(ids) }
        return UnsafeBufferPointer(start: ids, count: count).map(Int.init)
    }

    /// Special tokens give no text.
    public func decode(_ tokens: [Int]) throws -> String {
        var text: UnsafeMutablePointer<CChar>?
        var size = 0
        let ids = tokens.map(Int32.init(clamping:))
        let flags = UInt32(PIPPIN_DECODE_SKIP_SPECIAL)
        try check { pippin_tokenizer_decode(tokenizer, ids, ids.count, flags, &text, &size, $0) }
        defer { pippin_free(text) }
        return String(decoding: UnsafeRawBufferPointer(start: text, count: size), as: UTF8.self)
    }

    /// The id of the one token that stands for exactly this text.
    public func id(of token: String) -> Int? {
        let id = pippin_tokenizer_token_id(tokenizer, token, token.utf8.count)
        return id < 0 ? nil : Int(id)
    }

    /// The prompt for messages such as `["role": "user", "content": "Hi"]`, with the opening of the answer.
    public func applyChatTemplate(messages: [[String: String]]) throws -> [Int] {
        let json = String(decoding: try JSONEncoder().encode(messages), as: UTF8.self)
        var prompt: UnsafeMutablePointer<pippin_prompt>?
        try check { pippin_chat_encode(chat, json, json.utf8.count, nil, &prompt, $0) }
        defer { pippin_prompt_free(prompt) }
        return UnsafeBufferPointer(start: prompt!.pointee.ids, count: prompt!.pointee.count).map(Int.init)
    }
}

private func check(_ call: (UnsafeMutablePointer<pippin_error>) -> pippin_status) throws {
    var error = pippin_error()
    guard call(&error) != PIPPIN_OK else { return }
    throw PippinTokenizer.Failure(description: withUnsafePointer(to: error) { String(cString: pippin_error_text($0)) })
}
