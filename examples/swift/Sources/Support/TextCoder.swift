import Foundation

/// All that the examples need of a tokenizer.
package protocol TextCoder {
    /// The question in the model's chat template, with the opening of the answer.
    func prompt(for question: String) throws -> [Int]
    func encode(_ text: String, addSpecialTokens: Bool) throws -> [Int]
    /// Special tokens give no text.
    func decode(_ tokens: [Int]) throws -> String
    func id(of token: String) -> Int?
}

#if canImport(Tokenizers)
import Tokenizers

/// swift-transformers reads a control token that is typed in a text as that token. Filter what strangers wrote.
private struct TransformersCoder: TextCoder {
    let tokenizer: any Tokenizer

    func prompt(for question: String) throws -> [Int] {
        try tokenizer.applyChatTemplate(messages: [["role": "user", "content": question]])
    }

    func encode(_ text: String, addSpecialTokens: Bool) -> [Int] {
        tokenizer.encode(text: text, addSpecialTokens: addSpecialTokens)
    }

    func decode(_ tokens: [Int]) -> String { tokenizer.decode(tokens: tokens, skipSpecialTokens: true) }

    func id(of token: String) -> Int? { tokenizer.convertTokenToId(token) }
}

package func loadTextCoder(from folder: URL) async throws -> any TextCoder {
    TransformersCoder(tokenizer: try await AutoTokenizer.from(modelFolder: folder))
}
#else
import PippinTokenizer

extension PippinTokenizer: TextCoder {
    package func prompt(for question: String) throws -> [Int] {
        try applyChatTemplate(messages: [["role": "user", "content": question]])
    }
}

package func loadTextCoder(from folder: URL) async throws -> any TextCoder { try PippinTokenizer(folder: folder) }
#endif
